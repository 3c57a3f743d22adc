"""The canvas that pictures are drawn on, and the layout and fonts of sheets."""
