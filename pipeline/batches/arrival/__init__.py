"""What lies in the inbox, which batch a delivery belongs to, and what that batch means."""
