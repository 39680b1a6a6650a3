"""Files of any format: reading their text, locking them and writing them whole."""
