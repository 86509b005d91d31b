"""What was measured, how it is kept, and what follows from it."""
