"""From the tables that users bring to the arrays that the search needs."""
