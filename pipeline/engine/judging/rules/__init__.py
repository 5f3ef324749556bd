"""Each kind of rule as SQL, and the decisions that overrule them."""
