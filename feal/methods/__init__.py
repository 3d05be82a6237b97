"""The papers that feal implements, one folder for each."""
