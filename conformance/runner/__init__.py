"""Running the cases and judging the results. Nothing here knows an operator."""
