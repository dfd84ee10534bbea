"""Predictive echo: showing a key before the job has echoed it.

    local_echo   what a Session calls: turns prediction on and off, and has the timers
    link_speed   whether the link is slow
    predictor    a filter from keys and the job's output to the bytes for the display
    typed_line   which keys the job has yet to echo, and which of those may be shown
    drawing      what those keys would make of the cursor's row, and the bytes that draw and undo that
    shadow       a copy of the display as the job drew it
    keys, line   what the others work on

Only local_echo does IO or reads a clock. A fast link imports only the first two.
"""
