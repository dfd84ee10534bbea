"""The terminals that one types in inside `top`.

Textual draws the lists and the dialogs. A pane goes around it in both directions: its keys are the bytes
that the user's terminal sent, and its rows are written straight to that terminal. Through Textual, a key
would lose what Textual has no name for, and its echo would wait for the next frame.
"""
