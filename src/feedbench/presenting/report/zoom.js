// A wide figure fits a phone only by shrinking, so a tap shows it at full size.
for (const image of document.querySelectorAll(".scroll img")) {
  image.addEventListener("click", () => image.classList.toggle("zoomed"));
}
