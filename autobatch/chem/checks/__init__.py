"""What is checked of a structure before it relaxes, and after."""
