"""The container engine and image registries. The only importer of docker-py."""
