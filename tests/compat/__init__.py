"""What has been released, frozen, and the checks that hold each later version to it."""
