# foveate_bundle is required. It and foveate_config are paths on the control node.
foveate_config: ""
foveate_source: ""
foveate_service: true
foveate_prefix: "{{ '/opt/foveate' if foveate_service | bool else '~/.local/share/foveate' }}"
foveate_health_timeout: 30s
foveate_command: foveate
