"""Publishes the current state of a site: the live page and MQTT."""
