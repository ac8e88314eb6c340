"""The window itself: its docks, menus and status bar."""
