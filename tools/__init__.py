"""Programs that maintain and measure the project. They are not installed."""
