"""The method `proof`: real code on symbolic sizes."""
