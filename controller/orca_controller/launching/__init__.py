"""Starting agents and opening pull requests for a paired device, with no checkout at hand."""
