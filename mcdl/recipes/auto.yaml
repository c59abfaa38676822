# The first stages that suit the matrix, and a second stage, each kept only if held-out entries show a gain.
model:
  class_path: mcdl.auto.Auto
