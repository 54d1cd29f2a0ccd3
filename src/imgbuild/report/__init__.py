"""Results as a terminal, JSON, JUnit, Markdown, HTML and CycloneDX show them."""
