description: GitHub for reading, cloning and downloading
part_of: github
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
  - lfs.github.com
rules:
  - {action: allow, tool: http.post, resource: "https://github.com/*/*/git-upload-pack", description: Clone and fetch}
  - {action: allow, tool: http.post, resource: "https://api.github.com/graphql", description: GraphQL queries}
  - {action: deny, tool: graphql.mutation, description: The preset github-read allows no mutation}
  - {action: allow, tool: http.get, resource: "https://github.com"}
  - {action: allow, tool: http.head, resource: "https://github.com"}
  - {action: allow, tool: http.get, resource: "https://api.github.com"}
  - {action: allow, tool: http.head, resource: "https://api.github.com"}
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
  # This only asks where objects are. The hosts that take uploads are not in this preset.
  - {action: allow, tool: http.post, resource: "https://github.com/*/*/info/lfs/objects/batch", description: Git LFS}
  - {action: allow, tool: http.post, resource: "https://lfs.github.com/*/*/objects/batch", description: Git LFS}
