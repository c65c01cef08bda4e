from .fastest_editor import editor_for as editor_for
