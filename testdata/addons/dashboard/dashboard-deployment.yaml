args:
  - --first
  # PLATFORM-SPECIFIC ARGS HERE
