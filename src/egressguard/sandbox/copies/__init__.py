"""What becomes of a command's writes. `sandbox.files` has decided what it can see.

The rules:

1. A write that was made outside is never changed or hidden.
2. The command changes nothing outside the project, apart from the state that its agent's profile lists.
3. What runs later outside changes only with a reason: a person approved it, git brought it, or it starts nothing.
4. What the command wrote is not lost either. It stays in the workspace, or is held.

Before the command starts:

`places` has `scan` find what runs later, and mounts a private copy over each such folder or file. That settles who
wrote what: a change to the copy is the command's, and a change to the real file is not. Git can't replace a file that
is a mount point, so `tracked` does that for it.

While it runs:

`copies` compares each copy and its real file with the version that they last shared:

    real file   copy
    changed     as it was   The copy follows.
    as it was   changed     The real file follows if there is a reason. Otherwise the change is `held`.
    changed     changed     The copy follows, and the command's version is set aside.

`kinds` says which files need a reason, `files.git` tells a pull from an edit, and `settings` takes a file key by key.

At its end:

Some files can have no copy. A mount needs something to stand on, so a new file has none, and `rm` could not remove a
clone that held one. The author of a change to those can't be known, so they are left alone while any run lasts in the
project, and `review` then goes through them.

The `keeper` is the process that does the last two steps. It wakes on `watches`, and has `remounts` put back a mount
that an editor outside has taken off. It outlasts a killed `run`. If it is killed itself, the sandbox is stopped, the
copies still hold the command's changes, and the next run takes them up.
"""
