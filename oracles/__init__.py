"""What is right: geometry, case types, expected results and the diagnosis of a difference. Knows no engine."""
