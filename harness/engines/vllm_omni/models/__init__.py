"""The models that run in the real engine. Each file sets `MODEL`, and gives its checks by being here."""
