def is_piper(c):
    return False


def piper_decoder(*a):
    raise NotImplementedError
