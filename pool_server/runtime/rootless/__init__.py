"""Containers with no daemon and no root: bubblewrap, on overlays of images that skopeo unpacks."""
