"""A source and its tables, put together from columns and rules."""
