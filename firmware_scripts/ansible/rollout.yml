# ansible-playbook -i INVENTORY rollout.yml -e foveate_bundle=/path/to/birds.bundle
- name: Roll a foveate bundle out, canaries first
  hosts: "{{ foveate_hosts | default('all') }}"
  gather_facts: false
  serial:
    - "{{ foveate_canaries | default(1) }}"
    - "{{ foveate_batch | default('25%') }}"
  max_fail_percentage: 0
  any_errors_fatal: true
  roles:
    - foveate
