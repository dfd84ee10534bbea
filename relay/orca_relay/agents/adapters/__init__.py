"""What is particular to each agent."""
