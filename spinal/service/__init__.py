"""The onboard service: control API, client and dashboard."""
