"""One for each user: it keeps the links to the hosts, and replicas of what they report."""
