"""A run's report: ``report.json``, and the JUnit XML and the page that are made from it."""
