"""A search over trees whose leaves are products of all the columns, with fitted exponents."""
