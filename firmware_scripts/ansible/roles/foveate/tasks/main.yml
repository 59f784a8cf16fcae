- name: Make a private folder here
  ansible.builtin.tempfile:
    state: directory
  delegate_to: localhost
  become: false
  changed_when: false
  register: foveate_here

- name: Deploy
  vars:
    foveate_installer: "{{ (foveate_here.path ~ '/board.pyz') | quote }}"
    foveate_facts: "{{ foveate_probe.stdout_lines | last | from_json }}"
  block:
    - name: Write the installer
      ansible.builtin.command:
        argv: ["{{ foveate_command }}", kit, "--out={{ foveate_here.path }}"]
      delegate_to: localhost
      become: false
      changed_when: false

    - name: Look at the board
      ansible.builtin.script:
        cmd: >-
          {{ foveate_installer }} probe {{ foveate_prefix | quote }}
          {{ 'service' if foveate_service | bool else 'plain' }}
        executable: /usr/bin/python3 -I
      changed_when: false
      register: foveate_probe

    - name: Pack what it lacks
      ansible.builtin.command:
        argv: >-
          {{ [foveate_command, 'kit', '--out=' ~ foveate_here.path, '--bundle=' ~ foveate_bundle,
              '--health-timeout=' ~ foveate_health_timeout]
             + (['--config=' ~ foveate_config] if foveate_config else [])
             + (['--source=' ~ foveate_source] if foveate_source else []) }}
        stdin: "{{ foveate_facts | to_json }}"
        expand_argument_vars: false
      delegate_to: localhost
      become: false
      changed_when: false

    - name: Set up the service
      ansible.builtin.script:
        cmd: "{{ foveate_installer }} set-up {{ foveate_facts.prefix | quote }} {{ foveate_facts.user | quote }}"
        executable: /usr/bin/python3 -I
      become: true
      when: foveate_service | bool and not foveate_facts.is_set_up

    - name: Log in again, with the new group
      ansible.builtin.meta: reset_connection

    - name: Make a private folder there
      ansible.builtin.tempfile:
        state: directory
        path: /var/tmp
      changed_when: false
      register: foveate_there

    - name: Upload
      ansible.builtin.copy:
        src: "{{ foveate_here.path }}/kit.tar"
        dest: "{{ foveate_there.path }}/kit.tar"
        mode: "0600"
      changed_when: false

    - name: Install, check and switch
      ansible.builtin.script:
        cmd: "{{ foveate_installer }} install {{ foveate_facts.prefix | quote }} {{ (foveate_there.path ~ '/kit.tar') | quote }}"
        executable: /usr/bin/python3 -I
      register: foveate_result
      changed_when: foveate_result.rc == 0 and (foveate_result.stdout_lines | last | from_json).changed

  always:
    - name: Remove the upload
      ansible.builtin.file:
        path: "{{ foveate_there.path }}"
        state: absent
      when: foveate_there.path is defined
      changed_when: false

    - name: Remove the kit
      ansible.builtin.file:
        path: "{{ foveate_here.path }}"
        state: absent
      delegate_to: localhost
      become: false
      changed_when: false
