description: GitHub with pushes and API writes, to any account's repositories
allowed_domains:
  - github.com
  - api.github.com
  - codeload.github.com
  - raw.githubusercontent.com
  - release-assets.githubusercontent.com
  - objects.githubusercontent.com
shared_domains:
  - github-cloud.githubusercontent.com
  - media.githubusercontent.com
  - uploads.github.com
  - lfs.github.com
  - github-cloud.s3.amazonaws.com
rules:
  - {action: review, tool: http.post, resource: "https://api.github.com/gists", description: Publish a gist}
  - {action: allow, tool: http, resource: "https://github.com"}
  - {action: allow, tool: http, resource: "https://api.github.com"}
  - {action: allow, tool: http.get, resource: "https://codeload.github.com"}
  - {action: allow, tool: http.head, resource: "https://codeload.github.com"}
  - {action: allow, tool: http.get, resource: "https://raw.githubusercontent.com"}
  - {action: allow, tool: http.head, resource: "https://raw.githubusercontent.com"}
  - {action: allow, tool: http.get, resource: "https://release-assets.githubusercontent.com"}
  - {action: allow, tool: http.head, resource: "https://release-assets.githubusercontent.com"}
  - {action: allow, tool: http.get, resource: "https://objects.githubusercontent.com"}
  - {action: allow, tool: http.head, resource: "https://objects.githubusercontent.com"}
  - {action: allow, tool: http.get, resource: "https://github-cloud.githubusercontent.com"}
  - {action: allow, tool: http.head, resource: "https://github-cloud.githubusercontent.com"}
  - {action: allow, tool: http.get, resource: "https://media.githubusercontent.com"}
  - {action: allow, tool: http.head, resource: "https://media.githubusercontent.com"}
  - {action: allow, tool: http.post, resource: "https://uploads.github.com/repos/*/*/releases/**", description: Add a file to a release}
  - {action: allow, tool: http.post, resource: "https://lfs.github.com", description: Git LFS}
  - {action: allow, tool: http.put, resource: "https://github-cloud.s3.amazonaws.com/alambic/**", description: Git LFS uploads}
  - {action: allow, tool: http.get, resource: "https://github-cloud.s3.amazonaws.com"}
  - {action: allow, tool: http.head, resource: "https://github-cloud.s3.amazonaws.com"}
