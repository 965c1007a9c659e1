"""Recording what each result depended on, and taking it again where none of that has changed."""
