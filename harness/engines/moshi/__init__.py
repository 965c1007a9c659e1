"""The library of Mimi's authors."""
