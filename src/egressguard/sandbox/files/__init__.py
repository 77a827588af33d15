"""What a command can see of the files. What becomes of its writes is the job of `sandbox.copies`.

`view` plans `mounts` over the host's files. The project is writable. The home, /tmp and the package caches are
replaced by folders of the project's `workspace`, which is on disk, and `home` shows what the job needs on top of those.

`proxy_code` names the code that must stay read-only, and `git` asks about a repository that the command can write.

The command can put a link anywhere that it writes, so all reading and writing goes through `contents`, which follows
none.
"""
