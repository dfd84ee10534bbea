"""Finding and reading the files in which agents keep their conversations. Everything here blocks."""
