"""The dashboard. Text from a job is always a `Text` here, and never a string that could be read as markup."""
