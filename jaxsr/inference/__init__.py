"""What the data says of an answer: intervals, rivals and the next experiment."""
