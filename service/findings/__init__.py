"""What stands against shipping a result: a file makes the findings of each subject, and `grading` judges the list."""
