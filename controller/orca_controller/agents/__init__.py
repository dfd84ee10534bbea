"""Which hosts have which agents, and passing prompts and answers to them."""
