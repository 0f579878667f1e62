// In an Android module, add build/generated/models to the assets, and have preBuild depend on this task.
tasks.register<Exec>("optimizeModels") {
    val models = fileTree("models") { include("*.tflite") }
    val output = layout.buildDirectory.dir("generated/models").get().asFile
    inputs.files(models).skipWhenEmpty()
    outputs.dir(output)
    commandLine("graphopt", "optimize", "-o", "$output/", "--target", "gpu", "--require", "full")
    args("--server", providers.environmentVariable("GRAPHOPT_URL").getOrElse("http://127.0.0.1:8000"))
    args(models.files.sorted())
}
