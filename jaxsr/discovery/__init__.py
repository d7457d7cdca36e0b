"""The stages from checked input to a result: search, select and conclude."""
