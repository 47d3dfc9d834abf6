"""The links to a parent and from member nodes: ESP-NOW, UDP and serial."""
