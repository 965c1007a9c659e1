def render_html(run, folder):
    return ""
