"""From checkpoint to checked bundle, and the measurements that judge both."""
