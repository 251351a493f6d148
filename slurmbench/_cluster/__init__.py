"""Where the first release kept the function that its queued jobs still name."""
