"""Getting prompts and answers to an agent."""
