"""One script for each compiler. Each runs in that compiler's environment, without this project."""
