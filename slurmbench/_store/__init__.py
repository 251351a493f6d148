"""What a run keeps on disk: its folders, its journals and its frozen sources."""
