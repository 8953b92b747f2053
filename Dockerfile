FROM python:3.12-slim

# Hugging Face runs a Docker Space as user 1000, on port 7860.
RUN useradd --create-home --uid 1000 fairlens
USER 1000
# A volume mounted here takes this folder's owner.
RUN mkdir /home/fairlens/.cache
ENV HOME=/home/fairlens \
    PATH=/home/fairlens/venv/bin:$PATH \
    PYTHONUNBUFFERED=1
WORKDIR /home/fairlens/app

# The dependencies are a layer of their own, which a change to FairLens leaves in place.
COPY --chown=1000 requirements.txt constraints.txt ./
RUN python -m venv /home/fairlens/venv \
    && pip install --no-cache-dir -c constraints.txt -r requirements.txt

COPY --chown=1000 . .

EXPOSE 7860
HEALTHCHECK --start-period=60s CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:7860/')"]
ENTRYPOINT ["python", "app.py", "--host", "0.0.0.0", "--port", "7860"]
CMD ["--public"]
